import java.io.File;
import java.nio.file.Files;
import org.apache.avro.Schema;
import org.apache.avro.generic.GenericData;
import org.apache.avro.message.BinaryMessageDecoder;

/** Takes pairs of a schema file and a message file, and prints each message as a line of JSON. */
public class Decode {
    public static void main(String[] files) throws Exception {
        for (int i = 0; i < files.length; i += 2) {
            Schema schema = new Schema.Parser().parse(new File(files[i]));
            byte[] message = Files.readAllBytes(new File(files[i + 1]).toPath());
            System.out.println(new BinaryMessageDecoder(GenericData.get(), schema).decode(message));
        }
    }
}
